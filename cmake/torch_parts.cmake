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
# The wheels are built with NDEBUG, without which at::RecordFunction has another layout.
target_compile_definitions(torch_wheel INTERFACE USE_DISTRIBUTED NDEBUG)
target_link_directories(torch_wheel INTERFACE ${torch}/lib)
target_link_libraries(torch_wheel INTERFACE vendor_headers c10 torch_cpu)

# Adds the sources in each folder, given from csrc, and in the folders under it.
function(pgsim_add_folders target)
  list(TRANSFORM ARGN REPLACE ".+" "csrc/\\0/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  target_sources(${target} PRIVATE ${sources})
endfunction()

# Adds a class of process group, with its bindings if it has any.
function(pgsim_add_backend name)
  pgsim_add_folders(pgsim_backend torch/backends/${name})
  file(GLOB bindings CONFIGURE_DEPENDS csrc/torch/python/backends/${name}.cpp)
  target_sources(pgsim_torch PRIVATE ${bindings})
endfunction()

# Only what runs for each operator or collective is optimised: optimising torch's templates is what
# makes a first use slow. Each library is one translation unit, so that it reads them once.
add_library(pgsim_backend OBJECT csrc/torch/devices/${device}/accelerator.cpp)
pgsim_add_folders(pgsim_backend torch/groups)
target_link_libraries(pgsim_backend PUBLIC torch_wheel pgsim_core)
target_compile_options(pgsim_backend PRIVATE -O1 -fno-semantic-interposition -fvisibility-inlines-hidden)

# pybind11 is torch's own copy, because another would not know torch's types.
file(GLOB shared_bindings CONFIGURE_DEPENDS csrc/torch/python/*.cpp)
Python_add_library(pgsim_torch MODULE ${shared_bindings})
target_link_libraries(pgsim_torch PRIVATE pgsim_backend torch_python)
target_compile_definitions(pgsim_torch PRIVATE PY_SSIZE_T_CLEAN)
set_target_properties(pgsim_torch PROPERTIES CXX_VISIBILITY_PRESET hidden)
set_source_files_properties(csrc/torch/python/frames.cpp csrc/torch/python/stacks.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O2)
set_target_properties(pgsim_backend pgsim_torch PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

pgsim_add_backend(gloo)

if(device STREQUAL "cpu")
  return()
endif()

file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS csrc/torch/devices/${device}/*.cpp)
list(FILTER device_sources EXCLUDE REGEX "/accelerator\\.cpp$")
add_library(pgsim_operators SHARED ${device_sources})
pgsim_add_folders(pgsim_operators torch/operators)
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
