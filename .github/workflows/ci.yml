name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # each Monday, since a new torch can break a patch with no commit here
  workflow_dispatch:
    inputs:
      arguments:
        description: Arguments for nox. Empty runs every session but the sweep.
        default: -s sweep -- newest

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  nox:
    name: ${{ github.event_name == 'schedule' && 'The newest torch' || 'nox' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # .ci/run installs ocloc as root. Debian 12 fixes its version, on which register spills depend.
    container:
      image: python:3.11-bookworm
      # --init reaps the processes that tests orphan. DataLoader workers need shared memory.
      options: --init --shm-size=2g
      volumes:
        - /usr/local/lib/android:/unused/android
        - /usr/share/dotnet:/unused/dotnet
    steps:
      - name: Free the runner's disk, as each build of torch takes about 5 GB
        run: rm -rf /unused/android/* /unused/dotnet/*
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the session `packaging` clones this checkout
          persist-credentials: false
      - name: Let root use the checkout, which belongs to the runner's user
        run: git config --system --add safe.directory '*'
      - name: Install micromamba, for detectron2 and Windows' Python
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Run nox
        shell: bash
        env:
          ARGUMENTS: ${{ github.event_name == 'schedule' && '-s sweep -- newest' || inputs.arguments }}
        run: |
          read -ra arguments <<< "$ARGUMENTS"
          .ci/run "${arguments[@]}"
