# The parts that depend on the installed torch and on the headers in its vendor wheels.
if(NOT DEFINED ENV{VIRTUAL_ENV} AND NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/cuda)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/cuda/bin/python)  # The Makefile's.
endif()
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT PGSIM_INSTALLATION)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -m pgsim.native.installation
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    OUTPUT_VARIABLE PGSIM_INSTALLATION
    COMMAND_ERROR_IS_FATAL ANY)
endif()
string(JSON count LENGTH "${PGSIM_INSTALLATION}")
foreach(index RANGE 1 ${count})
  math(EXPR index "${index} - 1")
  string(JSON name MEMBER "${PGSIM_INSTALLATION}" ${index})
  string(JSON ${name} GET "${PGSIM_INSTALLATION}" ${name})
endforeach()

add_library(vendor_headers INTERFACE)
add_library(torch_wheel INTERFACE)
target_include_directories(torch_wheel SYSTEM INTERFACE
  ${torch}/include ${torch}/include/torch/csrc/api/include)
target_compile_definitions(torch_wheel INTERFACE USE_DISTRIBUTED)
target_link_directories(torch_wheel INTERFACE ${torch}/lib)
target_link_libraries(torch_wheel INTERFACE vendor_headers c10 torch_cpu)

# Only what runs for each operator or collective is optimised: optimising torch's templates is what
# makes a first use slow.
add_library(pgsim_backend OBJECT
  csrc/torch/switches.cpp csrc/torch/watchdog_stall.cpp csrc/torch/dumps.cpp
  csrc/torch/collective_call.cpp csrc/torch/deferred_work.cpp csrc/torch/gloo.cpp
  csrc/torch/hardware.cpp csrc/torch/triggers.cpp)
target_link_libraries(pgsim_backend PUBLIC torch_wheel pgsim_core)
target_compile_options(pgsim_backend PRIVATE -O1 -fno-semantic-interposition -fvisibility-inlines-hidden)

# pybind11 is torch's own copy, because another would not know torch's types.
Python_add_library(pgsim_torch MODULE csrc/torch/${device}_module.cpp)
target_link_libraries(pgsim_torch PRIVATE pgsim_backend torch_python)
target_compile_definitions(pgsim_torch PRIVATE PY_SSIZE_T_CLEAN)
set_target_properties(pgsim_torch PROPERTIES CXX_VISIBILITY_PRESET hidden)
set_target_properties(pgsim_backend PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(device STREQUAL "cpu")
  target_sources(pgsim_backend PRIVATE csrc/torch/cpu_vendor.cpp)
  return()
endif()

add_library(pgsim_operators SHARED
  csrc/torch/host_call.cpp csrc/torch/host_allocator.cpp csrc/torch/operators.cpp
  csrc/torch/result_forecast.cpp csrc/torch/redirect.cpp csrc/torch/${device}_operators.cpp)
target_link_libraries(pgsim_operators PUBLIC pgsim_stand_in torch_wheel)

add_library(pgsim_stand_in SHARED)
target_link_libraries(pgsim_stand_in PUBLIC pgsim_core vendor_headers ${CMAKE_DL_LIBS})
target_link_options(pgsim_stand_in PRIVATE LINKER:-Bsymbolic-functions)
set(unsimulated ${PROJECT_BINARY_DIR}/unsimulated_calls.cpp)
target_sources(pgsim_stand_in PRIVATE ${unsimulated})
set_source_files_properties(${unsimulated} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

target_compile_options(pgsim_operators PRIVATE -O2 -fno-semantic-interposition -fvisibility-inlines-hidden)
target_compile_options(pgsim_stand_in PRIVATE -O1)
set_target_properties(pgsim_operators pgsim_stand_in PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

include(cmake/${device}_parts.cmake)
