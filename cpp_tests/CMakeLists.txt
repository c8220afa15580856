option(PGSIM_SANITIZERS "Also run the core's tests under ThreadSanitizer and AddressSanitizer" ON)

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

file(GLOB core_tests CONFIGURE_DEPENDS core/*.cpp)
add_test_program(core_test ${core_tests})
target_link_libraries(core_test PRIVATE pgsim_core)

if(PGSIM_SANITIZERS)
  # Older sanitizer runtimes cannot cope with the address randomisation of newer kernels.
  execute_process(COMMAND setarch -R true RESULT_VARIABLE cannot_fix_addresses ERROR_QUIET)
  if(NOT cannot_fix_addresses)
    set(CMAKE_TEST_LAUNCHER setarch -R)
  endif()
  function(add_sanitized_core name sanitizers)
    add_test_program(${name} ${core_tests} ${PGSIM_CORE_SOURCES})
    set(flags -fsanitize=${sanitizers} -fno-sanitize-recover=all)
    target_compile_options(${name} PRIVATE ${flags} -g1 -O1 -fno-omit-frame-pointer)
    target_link_options(${name} PRIVATE ${flags})
  endfunction()
  add_sanitized_core(core_tsan thread)
  add_sanitized_core(core_asan address,undefined)
  unset(CMAKE_TEST_LAUNCHER)
endif()

# The stand-in comes first and is kept, so that torch's libraries bind to it.
function(add_backend_test name)
  add_test_program(${name} torch/${name}.cpp)
  target_link_options(${name} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(${name} PRIVATE pgsim_stand_in pgsim_operators pgsim_backend ${ARGN})
endfunction()

if(device STREQUAL "cuda")
  add_test_program(cuda_test cuda/runtime_test.cpp cuda/nccl_test.cpp)
  target_link_libraries(cuda_test PRIVATE pgsim_stand_in)
  add_backend_test(nccl_backend_test)
endif()
