apiVersion: v2
name: hashfleet
description: Self-hosted GPU mining for Quantus, Decred and Equihash
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
