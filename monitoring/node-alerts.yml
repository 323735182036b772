# Example rules for `gputrace attach --all --listen`. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: gputrace-node
    rules:
      - alert: GpuJobHadAnIncident
        expr: increase(gputrace_incidents_total{cause!="requested"}[10m]) > 0
        annotations:
          summary: "A job on {{ $labels.instance }} had an incident: {{ $labels.cause }}. gputrace's log names its capture."
      - alert: GpuJobKeepsItsTensors
        expr: gputrace_job_tensor_growing_bytes > 256 * 2^20
        for: 15m
        annotations:
          summary: "Lines that keep their tensors hold {{ $value | humanize1024 }}B. SIGUSR1 has gputrace save a capture that names them."
      - alert: GpuJobLeaksDeviceMemory
        expr: gputrace_job_device_growing_bytes > 256 * 2^20 unless gputrace_job_pytorch_reserved_bytes
        for: 15m
        annotations:
          summary: "Sites that keep growing hold {{ $value | humanize1024 }}B. SIGUSR1 has gputrace save a capture that names them."
      - alert: GputraceKeepsNoCapture
        expr: increase(gputrace_incidents_unsaved_total[10m]) > 0
        annotations:
          summary: "An incident's capture could not be kept. Check --quota and the disk."
      - alert: GputraceLeavesProcessesOut
        expr: gputrace_processes_left_out > 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} has CUDA processes that are not traced. gputrace's log says why."
