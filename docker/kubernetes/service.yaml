# Needs the ConfigMap jaxwatch-matrix and the Secret jaxwatch: see docs/howto/run-on-a-cluster.md.
apiVersion: apps/v1
kind: Deployment
metadata: {name: jaxwatch, namespace: jaxwatch}
spec:
  replicas: 2
  strategy: {type: Recreate} # two versions cannot share a database
  selector:
    matchLabels: {app.kubernetes.io/name: jaxwatch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: jaxwatch}
    spec:
      serviceAccountName: jaxwatch
      enableServiceLinks: false
      containers:
        - name: service
          image: jaxwatch-service
          envFrom:
            - secretRef: {name: jaxwatch}
          ports:
            - containerPort: 8000
          readinessProbe:
            httpGet: {path: /healthz, port: 8000}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: matrix, mountPath: /etc/jaxwatch}
      volumes:
        - name: matrix
          configMap: {name: jaxwatch-matrix}
---
apiVersion: v1
kind: Service
metadata: {name: jaxwatch, namespace: jaxwatch}
spec:
  selector: {app.kubernetes.io/name: jaxwatch}
  ports:
    - port: 8000
