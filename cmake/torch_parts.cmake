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
foreach(folder torch cuda_include crt_include cccl_include nccl_include)
  string(JSON ${folder} GET "${PGSIM_INSTALLATION}" ${folder})
endforeach()

add_library(vendor_headers INTERFACE)
target_include_directories(vendor_headers SYSTEM INTERFACE
  ${cuda_include} ${crt_include} ${cccl_include}/cccl ${nccl_include})

add_library(torch_wheel INTERFACE)
target_include_directories(torch_wheel SYSTEM INTERFACE
  ${torch}/include ${torch}/include/torch/csrc/api/include)
target_compile_definitions(torch_wheel INTERFACE USE_DISTRIBUTED USE_C10D_NCCL)
target_link_directories(torch_wheel INTERFACE ${torch}/lib)
target_link_libraries(torch_wheel INTERFACE vendor_headers c10 c10_cuda torch_cpu torch_cuda)

# Ninja starts targets in this order, so the slowest come first. Their code is thin glue, and
# optimising torch's templates is what makes a first use slow.
add_library(pgsim_nccl_backend OBJECT
  csrc/torch/nccl_backend.cpp csrc/torch/nccl_work.cpp csrc/torch/watchdog_stall.cpp
  csrc/torch/dump_writer.cpp csrc/torch/triggers.cpp)
target_link_libraries(pgsim_nccl_backend PUBLIC torch_wheel pgsim_core)
set_target_properties(pgsim_nccl_backend PROPERTIES UNITY_BUILD ON)

# pybind11 is torch's own copy, because another would not know torch's types.
Python_add_library(pgsim_torch MODULE csrc/torch/bindings.cpp)
target_link_libraries(pgsim_torch PRIVATE pgsim_nccl_backend torch_python)
set_target_properties(pgsim_torch PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_library(pgsim_cuda_operators SHARED
  csrc/torch/host_call.cpp csrc/torch/host_allocator.cpp csrc/torch/operators.cpp
  csrc/torch/cuda_operators.cpp csrc/torch/late_start.cpp)
target_compile_options(pgsim_cuda_operators PRIVATE -O1)
target_link_libraries(pgsim_cuda_operators PUBLIC pgsim_cuda torch_wheel)
set_target_properties(pgsim_cuda_operators PROPERTIES UNITY_BUILD ON)

# It takes the driver's name, so that those who dlopen the driver get it too.
include(cmake/unsimulated.cmake)
set(unsimulated ${PROJECT_BINARY_DIR}/unsimulated_calls.cpp)
pgsim_write_unsimulated(${unsimulated} ${cuda_include} ${nccl_include})
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cpp)
list(FILTER cuda_sources EXCLUDE REGEX "/nvml\\.cpp$")
add_library(pgsim_cuda SHARED ${cuda_sources} ${unsimulated})
target_compile_options(pgsim_cuda PRIVATE -O1)
target_link_libraries(pgsim_cuda PUBLIC pgsim_core vendor_headers ${CMAKE_DL_LIBS})
target_link_options(pgsim_cuda PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(pgsim_cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(${unsimulated} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(pgsim_nvml SHARED csrc/cuda/nvml.cpp)
target_link_libraries(pgsim_nvml PRIVATE pgsim_core vendor_headers)
set_target_properties(pgsim_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
