# kubectl apply -f deploy/rayjob.yaml, with KubeRay 1.6 or later. Set the image, the bucket and the secret.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: muzero-cartpole
spec:
  # With --resume, a retried job goes on from the run's latest checkpoint.
  entrypoint: muzero train --env cartpole --num-actors 8 --run-dir s3://my-bucket/cartpole --resume
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # keeps actors off the head
      template:
        spec:
          containers:
            - name: ray-head
              image: muzero:latest
              imagePullPolicy: IfNotPresent
              envFrom:  # only the driver writes the run
                - secretRef:
                    name: bucket-credentials  # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
              resources:
                limits: { cpu: "2", memory: 4Gi }
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: muzero:latest
                imagePullPolicy: IfNotPresent
                resources:
                  limits: { cpu: "4", memory: 8Gi }  # add nvidia.com/gpu: 1, with the cuda image
