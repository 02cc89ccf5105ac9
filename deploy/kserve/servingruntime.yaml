# Tells KServe how to run torchmem. Set the image, and make the token first:
#   kubectl create secret generic torchmem --from-literal=token="$(openssl rand -hex 32)"
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: torchmem
spec:
  supportedModelFormats:
    - name: torchscript
      autoSelect: true
      priority: 1
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: registry.example.com/torchmem:cuda
      # An InferenceService's args are added to these.
      args:
        - serve
        - --models=/mnt/models
        - --http=0.0.0.0:8080
        - --grpc=0.0.0.0:9000
        - --drain-timeout=20s # with the pause below, within the pod's grace period of 30 s
      env:
        - name: TORCHMEM_TOKEN
          valueFrom:
            secretKeyRef: {name: torchmem, key: token}
      startupProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        periodSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 5
        timeoutSeconds: 3
      lifecycle:
        preStop: # calls still arrive for a moment after a pod is told to stop
          exec:
            command: [sleep, "5"]
      resources:
        requests: {cpu: "2", memory: 8Gi}
        limits: {cpu: "2", memory: 8Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: tmp
      emptyDir: {}
