# No rack has four nodes, so this takes two racks of one block.
apiVersion: batch/v1
kind: Job
metadata: {name: flexible}
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        pyscheduler.io/gang-size: "4"
        pyscheduler.io/preferred-topology: example.com/rack
    spec:
      schedulerName: pyscheduler
      restartPolicy: Never
      containers:
        - name: worker
          image: trainer:1
          resources: {limits: {example.com/gpu: 8}}
---
# This takes the rack that is left with two.
apiVersion: batch/v1
kind: Job
metadata: {name: pair}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        pyscheduler.io/gang-size: "2"
        pyscheduler.io/required-topology: example.com/rack
    spec:
      schedulerName: pyscheduler
      restartPolicy: Never
      containers:
        - name: worker
          image: trainer:1
          resources: {limits: {example.com/gpu: 8}}
---
# This waits for a rack of four.
apiVersion: batch/v1
kind: Job
metadata: {name: strict}
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        pyscheduler.io/gang-size: "4"
        pyscheduler.io/required-topology: example.com/rack
    spec:
      schedulerName: pyscheduler
      restartPolicy: Never
      containers:
        - name: worker
          image: trainer:1
          resources: {limits: {example.com/gpu: 8}}
