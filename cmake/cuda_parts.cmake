target_include_directories(vendor_headers SYSTEM INTERFACE
  ${cuda_include} ${crt_include} ${cccl_include}/cccl ${nccl_include})
target_compile_definitions(torch_wheel INTERFACE USE_C10D_NCCL)
target_link_libraries(torch_wheel INTERFACE c10_cuda torch_cuda)
# The subclass is of the legacy class, unless the wheel has only ProcessGroupNCCL2.
set(subclassed "")
if(EXISTS ${torch}/include/torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp)
  set(subclassed nccl)
  pgsim_add_backend(nccl)
endif()
# A torch that renames these members loses watchdog_stall or the subclass, but still builds.
set(left_out known_members)
set(nccl2_header ${torch}/include/torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp)
string(REPLACE "NCCL.hpp" "NCCLLazy.hpp" lazy_header ${nccl2_header})
if(EXISTS ${nccl2_header} AND EXISTS ${lazy_header})
  file(STRINGS ${nccl2_header} members REGEX "^  std::.* (timeout_mutex_|timeout_thread_|shutdown_)[;{]")
  if(members MATCHES "timeout_thread_.*shutdown_.*timeout_mutex_")
    set(left_out unknown_members)
    file(READ ${nccl2_header} header)
    string(JOIN ".* " needed collectivesTimingEnabled abortNcclComm abortProcess stopWatchdog enqueueWork getOperationStream
      runAbortHooks async_error_handling_ blocking_wait_ options_c10d_)
    if(NOT subclassed AND header MATCHES "${needed}")
      set(subclassed nccl2)
    endif()
  endif()
endif()
pgsim_add_backend(nccl2)
if(NOT subclassed STREQUAL nccl2)
  set_source_files_properties(csrc/torch/backends/nccl2/subclass.cpp csrc/torch/python/backends/nccl2.cpp
    PROPERTIES HEADER_FILE_ONLY ON)
endif()
set_source_files_properties(csrc/torch/backends/nccl2/${left_out}.cpp PROPERTIES HEADER_FILE_ONLY ON)

include(cmake/unsimulated.cmake)
pgsim_write_unsimulated(${unsimulated} ${cuda_include} ${nccl_include})
set(stand_in_folder cuda)
pgsim_add_folders(pgsim_stand_in cuda/context cuda/driver cuda/runtime cuda/nccl cuda/refusals)
# It takes the driver's name, so that those who dlopen the driver get it too.
set_target_properties(pgsim_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(pgsim_nvml SHARED csrc/cuda/nvml/devices.cpp csrc/cuda/nvml/readings.cpp)
target_link_libraries(pgsim_nvml PRIVATE pgsim_core vendor_headers)
set_target_properties(pgsim_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 UNITY_BUILD ON)
