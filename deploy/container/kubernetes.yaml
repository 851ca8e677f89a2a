# One runner with one GPU, in a pod with no privilege. Its tests ask for --sandbox landlock.
#
#     rrun pki issue lab-ca --host rrun-agent.NAMESPACE.svc -o identity.pem
#     kubectl create secret generic rrun-identity --from-file identity.pem
#     kubectl apply -f kubernetes.yaml
#
# This file has not been tried on a cluster. The image has been run by Podman, without a GPU, with
# the same user, mounts and security settings.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rrun-agent
spec:
  # Each runner has its own queue and cache, so each needs a Deployment and a Service of its own.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: rrun-agent
  template:
    metadata:
      labels:
        app: rrun-agent
    spec:
      automountServiceAccountToken: false
      # On SIGTERM the agent lets running tests finish.
      terminationGracePeriodSeconds: 1800
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: rrun-agent  # built from the Containerfile beside this
          imagePullPolicy: IfNotPresent
          ports:
            - containerPort: 7411
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            limits:
              nvidia.com/gpu: 1
          volumeMounts:
            - name: identity
              mountPath: /etc/rrun
              readOnly: true
            - name: state
              mountPath: /var/lib/rrun
      volumes:
        - name: identity
          secret:
            secretName: rrun-identity
            defaultMode: 0440
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: rrun-agent
spec:
  selector:
    app: rrun-agent
  ports:
    - port: 7411
