# A Ray cluster for KubeRay 1.4 or later, with no GPU node until a run asks for one. See docs/reference/deployment.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: trinity-ops-shared}
spec:
  accessModes: [ReadWriteMany]
  storageClassName: shared  # one of yours that many nodes can mount
  resources: {requests: {storage: 2Ti}}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: trinity-ops}
spec:
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300  # outlasts the pause before a retry
    env: &env
      - {name: RAY_AUTH_MODE, value: token}
      - name: RAY_AUTH_TOKEN
        valueFrom: {secretKeyRef: {name: trinity-ops, key: RAY_AUTH_TOKEN}}
      - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
      - {name: RAY_USAGE_STATS_REPORT_URL, value: nowhere}  # switched off, Ray still reports once that it is
      - {name: HF_HOME, value: /shared/huggingface}
      - {name: PYTHONPATH, value: /shared/benchmarks}

  headGroupSpec:
    rayStartParams: {num-gpus: "0", dashboard-host: 0.0.0.0, object-store-memory: "2000000000"}
    template:
      spec:
        restartPolicy: Never  # version 2 of the autoscaler takes each pod for one node
        securityContext: &owner {fsGroup: 50000, fsGroupChangePolicy: OnRootMismatch}  # for the image's user
        containers:
          - name: ray-head
            image: &image registry.example.com/trinity-ops-cluster-gpu:0.3.0
            env: *env
            envFrom: &keys [{secretRef: {name: trinity-ops}}]  # the store's keys, and HF_TOKEN
            # All stages but serve and evaluate run here, and so do some of Trinity's runners.
            resources:
              requests: {cpu: "8", memory: 32Gi}
              limits: {cpu: "8", memory: 32Gi}
            # KubeRay's own probes call wget, which the image lacks.
            readinessProbe: &probe
              httpGet: {path: /api/local_raylet_healthz, port: 52365}
              initialDelaySeconds: 15
              periodSeconds: 10
              timeoutSeconds: 10
              failureThreshold: 60
            livenessProbe: *probe
            volumeMounts: &mounts [{name: shared, mountPath: /shared}]
        volumes: &volumes [{name: shared, persistentVolumeClaim: {claimName: trinity-ops-shared}}]

  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 1  # at least node_num. With more, runs train side by side
      rayStartParams: {}
      template:
        metadata:
          annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
        spec:
          restartPolicy: Never
          securityContext: *owner
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: ray-worker
              image: *image
              env: *env
              envFrom: *keys
              resources:
                requests: &machine {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}  # the site's gpu_per_node
                limits: *machine
              readinessProbe: *probe
              livenessProbe: *probe
              volumeMounts: *mounts
          volumes: *volumes
