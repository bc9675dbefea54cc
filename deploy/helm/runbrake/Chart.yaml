apiVersion: v2
name: runbrake
description: The shared parts of a fleet of runbrake sidecars. One release is one tenant.
type: application
version: 0.1.0
kubeVersion: ">=1.29.0-0"
