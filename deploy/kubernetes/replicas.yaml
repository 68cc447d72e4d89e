# Replicas share the topic's partitions. Beyond that many, the others answer HTTP alone.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamxml-replica
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: replica
  template:
    metadata:
      labels:
        app.kubernetes.io/component: replica
    spec:
      automountServiceAccountToken: false
      # Kubernetes would add a STREAMXML_* variable for each of these Services.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: streamxml
          image: streamxml
          args: [serve, "--state=$(STREAMXML_PUBLISH_SNAPSHOTS)"]
          envFrom:
            - configMapRef:
                name: streamxml
            - secretRef:
                name: streamxml
                optional: true
          ports:
            - name: http
              containerPort: 9464
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1536Mi}
            # Twice the budget and the runtime: two models are mapped during a swap.
            limits: {memory: 2560Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: streamxml
spec:
  selector:
    app.kubernetes.io/component: replica
  ports:
    - {name: http, port: 9464, targetPort: http}
