# The service is headless: its name has the address of each ready worker, and a driver uses them all.
apiVersion: v1
kind: Service
metadata:
  name: muster-workers
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: worker
  ports:
    - {name: grpc, port: 10000, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-workers
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Longer than --drain-timeout, so that the worker can hand back what it has not finished.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/arch: amd64
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: muster
          args:
            - worker
            # Every address of the pod, IPv4 and IPv6.
            - --listen=[::]
            - --port=10000
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --tls-client-ca=/tls/ca.crt
            - --health-port=10001
            - --metrics-listen=[::]
            - --metrics-port=9464
            - --drain-timeout=25
            - --log-format=json
          ports:
            - {name: grpc, containerPort: 10000}
            - {name: health, containerPort: 10001}
            - {name: metrics, containerPort: 9464}
          # The kubelet's gRPC probes cannot use TLS, so they have a port of their own.
          readinessProbe:
            grpc: {port: 10001}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            grpc: {port: 10001}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The worker starts a compute thread for each CPU of its limit.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: muster-worker-tls
            defaultMode: 288 # 0440
