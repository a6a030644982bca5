name: test

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:
    inputs:
      full:
        description: Run every test, as a release must.
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11", cache: pip}
      - run: make ${{ inputs.full && 'test-full' || 'test' }}

  pods:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11", cache: pip}
      # The runner has containerd and runc, as part of Docker.
      - run: sudo apt-get update && sudo apt-get install -y buildah containernetworking-plugins debootstrap
      - run: sudo env "PATH=$PATH" DM_PODS_BASE=docker.io/library/python:3.11-slim make test-pods
