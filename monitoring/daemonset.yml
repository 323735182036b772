# Runs the image of the Containerfile on every GPU node. Set `image` to where you have pushed it. See docs/node.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gputrace
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gputrace}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gputrace}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9413"}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: gputrace
          image: gputrace:local
          securityContext: {privileged: true}
          ports:
            - {name: metrics, containerPort: 9413}
          readinessProbe:
            tcpSocket: {port: metrics}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          volumeMounts:
            - {name: incidents, mountPath: /var/lib/gputrace}
            - {name: container-names, mountPath: /var/log/containers, readOnly: true}
      volumes:
        - name: incidents
          hostPath: {path: /var/lib/gputrace, type: DirectoryOrCreate}
        - name: container-names
          hostPath: {path: /var/log/containers, type: Directory}
