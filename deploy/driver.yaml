apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: muster-checkpoints
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
# Each new pod of the job resumes from the last round that was saved.
apiVersion: batch/v1
kind: Job
metadata:
  name: muster-driver
spec:
  backoffLimit: 6
  # An eviction, a preemption or a drained node is no failure of the run, and uses up no try.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
  podReplacementPolicy: Failed # One at a time may use the checkpoints.
  template:
    metadata:
      labels:
        app.kubernetes.io/component: driver
    spec:
      restartPolicy: Never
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
        - name: driver
          image: muster
          args:
            - train
            - --model=mlp
            - --rounds=100
            - --workers=muster-workers:10000
            # The workers may start later than the job does.
            - --patience=600
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --tls-ca=/tls/ca.crt
            - --checkpoint=/checkpoints/run
            - --json
            - --log-format=json
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: tls
          secret:
            secretName: muster-driver-tls
            defaultMode: 288 # 0440
        - name: checkpoints
          persistentVolumeClaim:
            claimName: muster-checkpoints
