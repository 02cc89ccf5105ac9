# Serves every model of one folder from one GPU, as /v2/models/NAME/infer.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: models
  annotations:
    serving.kserve.io/deploymentMode: RawDeployment
spec:
  predictor:
    # A Service spreads calls without regard to their model, so more replicas add speed and no room.
    minReplicas: 1
    maxReplicas: 1
    model:
      modelFormat:
        name: torchscript
      runtime: torchmem
      protocolVersion: v2
      # A claim is mounted, so new files are seen. Other kinds of URI are copied once, at the start.
      storageUri: pvc://models/torchscript
      args:
        - --device=cuda # without a GPU, fail and do not fall back to the CPU
        - --budget=12GiB
      resources:
        # Up to half of the memory is pinned, for the models that are not on the GPU.
        requests: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
        limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
