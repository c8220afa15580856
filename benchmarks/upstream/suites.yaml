# files: globs in the checkout, or modules that are installed. path: folders to import from.
# env: what a module needs. tier_a: the tests about faults, as patterns for Class.test.
c10d-nccl:
  source: github.com/pytorch/pytorch
  device: cuda
  files: [test/distributed/test_c10d_nccl.py]
  tier_a:
    - NcclErrorHandlingTest.test_nccl_errors_blocking
    - NcclErrorHandlingTest.test_nccl_*blocking_wait_with_barrier
    - NcclErrorHandlingTest.test_error_detection_and_propagation
    - NcclErrorHandlingTest.test_restart_pg_after_error
    - NcclErrorHandlingTest.test_invalid_nccl_blocking_wait_env
    - NcclErrorHandlingTest.test_send_recv_non_dense_tensor
    - ProcessGroupNCCLGroupTest.test_abort_pg
    - ProcessGroupNCCLGroupTest.test_nccl_dist_backend_error
    - ProcessGroupNCCLGroupTest.test_close_pg*
    - ProcessGroupNCCLGroupTest.test_restart_pg
    - ProcessGroupNCCLGroupTest.test_destruct_before_terminate_pg
    - ProcessGroupNCCLGroupTest.test_abort_in_destroy_*
    - ProcessGroupNCCLGroupTest.test_init_process_group_nccl_timeout
    - ProcessGroupNCCLGroupTest.test_*_nccl_pg_timeout*
    - ProcessGroupNCCLGroupTest.test_file_store_check
    - ProcessGroupNCCLGroupTest.test_cuda_event_cache_mthd_race
    - ProcessGroupNCCLGroupTest.test_non_blocking_*
    - NCCLTraceTest.test_short_*
    - NCCLTraceTest.test_long
    - NCCLTraceTest.test_dump_pipe
    - NCCLTraceTest.test_trace_while_*
    - NCCLTraceTest.test_batched_send_recv*
    - NCCLTraceTest.test_individual_send_recv*

c10d-nccl2:
  source: github.com/pytorch/pytorch
  device: cuda
  files: [test/distributed/test_c10d_nccl2.py]
  tier_a:
    - "*.test_timeout_without_process_abort"
    - "*.test_timeout_with_communicator_cleanup"
    - "*.test_wait_times_out_and_process_survives"
    - "*.test_backend_abort_on_healthy_group"
    - "*.test_abort_process_group_on_healthy_group"
    - "*.test_destroy_process_group_returns"
    - "*.test_work_outlives_process_group"
    - "*.test_ephemeral_timeout"

c10d-ops:
  source: github.com/pytorch/pytorch
  device: cuda
  files: [test/distributed/test_c10d_ops_nccl.py]

cuda:
  source: github.com/pytorch/pytorch
  device: cuda
  files: [test/test_cuda.py]

distributed:
  device: cuda
  modules: [wheel_tests]
  env:
    wheel_tests: {BACKEND: nccl, WORLD_SIZE: "2"}

torch-npu:
  source: github.com/Ascend/pytorch
  device: npu
  files: [test/distributed/test_*.py, test/npu/test_recovery.py]
  env:
    test_distributed: {BACKEND: hccl, WORLD_SIZE: "2", TEMP_DIR: .}
  tier_a:
    - "*.test_timeout_dumps*"
    - "*.test_hccl_errors_dump"
    - "*.test_hccl_heartbeat_dump"
    - "*.test_trace_while_*"
    - "*.test_dump_pipe"
    - "*.test_short_*"
    - "*.test_long"
    - "*.test_hccl_timeout"
    - "*.test_error_path_status_files"
    - "*.test_restart_device_with_*"
    - "*.test_catch_data_check_error"
    - "*.test_mark_all_npu_tensors_unsafe_and_update_safe"

torchft:
  device: cuda
  modules: [torchft.process_group_test]
  tier_a:
    - NormalNcclMultiPgTest.test_collective*
    - "*.test_nccl_apis"
    - "*.test_nccl_timeouts"
    - "*.test_nccl_init_timeout"

nvrx:
  source: github.com/NVIDIA/nvidia-resiliency-ext
  device: cuda
  path: [src]
  files:
    - tests/inprocess/test_abort.py
    - tests/inprocess/test_health_check.py
    - tests/inprocess/test_torch.py
  tier_a:
    - "*.test_multi_group*"
    - TestCudaHealthCheck.*
    - "*.test_unmatched_collective*"
    - "*.test_destroy_reinit*"
    - "*.test_close_pg*"
    - "*.test_abort_in_destroy_*"
