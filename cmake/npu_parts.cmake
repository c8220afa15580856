set(vendor ${torch_npu}/include/third_party)
target_include_directories(vendor_headers SYSTEM INTERFACE
  ${torch_npu}/include ${vendor}/acl/inc ${vendor}/hccl/inc)
target_include_directories(torch_wheel SYSTEM INTERFACE
  ${torch}/include/torch/csrc/distributed ${Python_INCLUDE_DIRS})
target_compile_definitions(pgsim_backend PRIVATE FMT_HEADER_ONLY)
target_link_directories(torch_wheel INTERFACE ${torch_npu}/lib)
target_link_libraries(torch_wheel INTERFACE torch_npu)
pgsim_add_backend(hccl)

# Only what the wheel binds at load gets a refusal. It looks the rest up, and copes without them.
file(GLOB wheel_libraries ${torch_npu}/_C*.so ${torch_npu}/lib/lib*.so)
execute_process(COMMAND ${CMAKE_NM} -D --undefined-only ${wheel_libraries}
  OUTPUT_VARIABLE imports COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " U (acl|Hccl|rt[A-Z]|Msprof)[A-Za-z0-9_]*" imports "${imports}")
list(REMOVE_DUPLICATES imports)
list(TRANSFORM imports REPLACE " U (.*)" "PGSIM_UNSIMULATED(\\1)")
list(JOIN imports "\n" refusals)
file(CONFIGURE OUTPUT ${unsimulated} CONTENT "#include \"cann/refusals/unsimulated.h\"\n${refusals}\n" @ONLY)

set(stand_in_folder cann)
pgsim_add_folders(pgsim_stand_in cann)
set_target_properties(pgsim_stand_in PROPERTIES OUTPUT_NAME ascendcl)

# Empty libraries under CANN's other names. A look-up in one reaches the stand-in that it needs.
set(empty ${PROJECT_BINARY_DIR}/empty.cpp)
file(CONFIGURE OUTPUT ${empty} CONTENT "")
foreach(name hccl acl_op_compiler ge_runner graph acl_tdt_channel opapi mspti)
  add_library(cann_${name} SHARED ${empty})
  target_link_options(cann_${name} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(cann_${name} PRIVATE pgsim_stand_in)
  set_target_properties(cann_${name} PROPERTIES OUTPUT_NAME ${name})
  list(APPEND cann_libraries cann_${name})
endforeach()
