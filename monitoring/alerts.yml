# Example rules for `gputrace attach --listen`. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: gputrace
    rules:
      - alert: GpuMemoryKeepsGrowing
        expr: gputrace_memory_growing_bytes{space="device"} > 256 * 2^20
        for: 15m
        annotations:
          summary: "Sites that keep growing hold {{ $value | humanize1024 }}B. `gputrace report` names them."
      - alert: TensorsKeepGrowing
        expr: gputrace_tensor_growing_bytes > 256 * 2^20
        for: 15m
        annotations:
          summary: "Lines that keep their tensors hold {{ $value | humanize1024 }}B. `gputrace report` names them."
      - alert: PyTorchRanOutOfMemory
        expr: increase(gputrace_tensor_out_of_memory_total[5m]) > 0
        annotations:
          summary: "PyTorch raised OutOfMemoryError. `gputrace report` has the cause, and the line to blame."
      - alert: GpuFullWithinAnHour
        expr: predict_linear(gputrace_gpu_memory_free_bytes[30m], 3600) < 0
        for: 10m
        annotations:
          summary: "At this rate GPU {{ $labels.gpu }} is full within an hour."
      - alert: GputraceLosesEvents
        expr: increase(gputrace_lost_events_total[5m]) > 0
        annotations:
          summary: "Memory figures are incomplete. Give gputrace a larger --buffer."
