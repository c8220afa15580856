target_include_directories(vendor_headers SYSTEM INTERFACE
  ${cuda_include} ${crt_include} ${cccl_include}/cccl ${nccl_include})
target_compile_definitions(torch_wheel INTERFACE USE_C10D_NCCL)
target_link_libraries(torch_wheel INTERFACE c10_cuda torch_cuda)
# The wheels of torch 2.16 have only ProcessGroupNCCL2, which pgsim does not subclass.
if(EXISTS ${torch}/include/torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp)
  target_compile_definitions(torch_wheel INTERFACE PGSIM_HAS_LEGACY_NCCL=1)
  target_sources(pgsim_backend PRIVATE csrc/torch/nccl_backend.cpp csrc/torch/nccl_work.cpp)
endif()
# A torch that renames these members loses watchdog_stall on that class, but still builds.
set(nccl2_header ${torch}/include/torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp)
string(REPLACE "NCCL.hpp" "NCCLLazy.hpp" lazy_header ${nccl2_header})
if(EXISTS ${nccl2_header} AND EXISTS ${lazy_header})
  file(STRINGS ${nccl2_header} members REGEX "^  std::.* (timeout_mutex_|timeout_thread_|shutdown_)[;{]")
  if(members MATCHES "timeout_thread_.*shutdown_.*timeout_mutex_")
    target_compile_definitions(pgsim_backend PRIVATE PGSIM_HAS_NCCL2=1)
  endif()
endif()
target_sources(pgsim_backend PRIVATE csrc/torch/nccl_vendor.cpp)
target_sources(pgsim_operators PRIVATE csrc/torch/late_start.cpp)

include(cmake/unsimulated.cmake)
pgsim_write_unsimulated(${unsimulated} ${cuda_include} ${nccl_include})
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cpp)
list(FILTER cuda_sources EXCLUDE REGEX "/nvml\\.cpp$")
target_sources(pgsim_stand_in PRIVATE ${cuda_sources})
# It takes the driver's name, so that those who dlopen the driver get it too.
set_target_properties(pgsim_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(pgsim_nvml SHARED csrc/cuda/nvml.cpp)
target_link_libraries(pgsim_nvml PRIVATE pgsim_core vendor_headers)
set_target_properties(pgsim_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
