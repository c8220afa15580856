option(PGSIM_CORE_TESTS "Build the core's tests" ON)
option(PGSIM_SANITIZERS "Run the tests that need no torch under the sanitizers" ON)

include(${PROJECT_SOURCE_DIR}/cmake/googletest.cmake)
include(GoogleTest)
include_directories(.)

# ctest gives each test a process of its own. The process group's tests need that, because torch
# keeps the dump signal, the writer and "the first group" for the life of a process.
function(add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gtest_main Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  gtest_discover_tests(${name} TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120
    PROPERTIES TIMEOUT 120)
endfunction()

set(asan "")
if(PGSIM_SANITIZERS)
  set(asan -fsanitize=address,undefined -fno-sanitize-recover=all)
  # Older sanitizer runtimes cannot cope with the address randomisation of newer kernels.
  execute_process(COMMAND setarch -R true RESULT_VARIABLE cannot_fix_addresses ERROR_QUIET)
  if(NOT cannot_fix_addresses)
    set(CMAKE_TEST_LAUNCHER setarch -R)
  endif()
endif()

# A copy of some of the product, built with `flags`, which whatever links it takes too. It is not
# optimised, as optimising the sanitizers' checks takes far longer than the tests run.
function(add_checked_library name flags)
  add_library(${name} OBJECT ${ARGN})
  target_compile_options(${name} PUBLIC ${flags} -g1)
  target_link_options(${name} PUBLIC ${flags})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
    EXCLUDE_FROM_ALL ON)
endfunction()

add_checked_library(checked_core "${asan}" ${PGSIM_CORE_SOURCES})

if(PGSIM_CORE_TESTS)
  file(GLOB_RECURSE core_tests CONFIGURE_DEPENDS core/*.cpp conductor/*.cpp)
  add_test_program(core_asan ${core_tests})
  target_link_libraries(core_asan PRIVATE checked_core)
  if(PGSIM_SANITIZERS)
    add_checked_library(race_checked_core -fsanitize=thread ${PGSIM_CORE_SOURCES})
    add_test_program(core_tsan ${core_tests})
    target_link_libraries(core_tsan PRIVATE race_checked_core)
  endif()

  file(GLOB_RECURSE preload_tests CONFIGURE_DEPENDS preload/*.cpp)
  add_checked_library(checked_preload "${asan}" ${PGSIM_PRELOAD_SOURCES})
  target_compile_options(checked_preload PRIVATE -fno-exceptions -U_FORTIFY_SOURCE)
  add_test_program(preload_asan ${preload_tests})
  target_link_libraries(preload_asan PRIVATE checked_preload)
endif()

if(TARGET pgsim_stand_in)
  get_target_property(stand_in_sources pgsim_stand_in SOURCES)
  set_source_files_properties(${unsimulated} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  add_checked_library(checked_stand_in "${asan}" ${stand_in_sources})
  target_link_libraries(checked_stand_in PUBLIC vendor_headers)
  file(GLOB_RECURSE stand_in_tests CONFIGURE_DEPENDS ${stand_in_folder}/*.cpp)
  add_test_program(${stand_in_folder}_asan ${stand_in_tests})
  target_link_libraries(${stand_in_folder}_asan PRIVATE checked_stand_in checked_core)
endif()
unset(CMAKE_TEST_LAUNCHER)

if(device STREQUAL "cuda" AND subclassed)
  # The stand-in comes first and is kept, so that torch's libraries bind to it.
  add_test_program(${subclassed}_backend_test torch/backends/${subclassed}/subclass_test.cpp)
  target_link_options(${subclassed}_backend_test PRIVATE LINKER:--no-as-needed)
  target_link_libraries(${subclassed}_backend_test PRIVATE pgsim_stand_in pgsim_operators pgsim_backend)
elseif(device STREQUAL "npu")
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/torch/backends/hccl/subclass_test.cpp)
  add_library(hccl_backend_test MODULE ${source})
  target_link_libraries(hccl_backend_test PRIVATE GTest::gtest_main pgsim_operators pgsim_backend)
  set(libraries hccl_backend_test pgsim_stand_in ${cann_libraries})
  list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(STRINGS ${source} tests REGEX "^TEST_F")
  list(TRANSFORM tests REPLACE "TEST_F.(.*), (.*)\\).*" "\\1.\\2")
  foreach(test IN LISTS tests)
    add_test(NAME hccl_backend_test.${test} COMMAND
      ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/torch/backends/hccl/run_under_python.py ${test} ${libraries})
    set_tests_properties(hccl_backend_test.${test} PROPERTIES TIMEOUT 120)
  endforeach()
endif()
