apiVersion: v2
name: session-watchdog
description: Finds hung LLM agent sessions, says where they are stuck, and frees them.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
