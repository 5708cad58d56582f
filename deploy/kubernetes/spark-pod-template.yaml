# For spark.kubernetes.executor.podTemplateFile, and the driver's.
apiVersion: v1
kind: Pod
spec:
  containers:
    - name: spark
      env:
        - {name: SHUFFLED_SOCKET, value: /run/shuffled/shuffled.sock}
      volumeMounts:
        # The whole directory, since a restarted daemon makes its sockets anew.
        - {name: shuffled, mountPath: /run/shuffled, readOnly: true}
  volumes:
    - name: shuffled
      hostPath: {path: /run/shuffled, type: Directory}
