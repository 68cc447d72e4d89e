# There is one learner. A second with the same identity would fence the first.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamxml-learner
spec:
  serviceName: streamxml-learner
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: learner
  template:
    metadata:
      labels:
        app.kubernetes.io/component: learner
    spec:
      automountServiceAccountToken: false
      # Kubernetes would add a STREAMXML_* variable for each of these Services.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: streamxml
          image: streamxml
          # /tmp outlives the container and not the pod, so a fenced learner stays down until then.
          args: [run, --replicated, --state=/state, --snapshot-interval=1m, --fence-file=/tmp/fenced]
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
            # Twice the budget and the runtime: a save keeps the old copy of each page that changes.
            limits: {memory: 2560Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /state}
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 30Gi
---
apiVersion: v1
kind: Service
metadata:
  name: streamxml-learner
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/component: learner
  ports:
    - {name: http, port: 9464, targetPort: http}
