apiVersion: v2
name: dayroll
description: Keeps cumulative warehouse tables current from Kafka and files
version: 0.1.0
# For the disruption budget's unhealthyPodEvictionPolicy.
kubeVersion: ">=1.27.0-0"
