name: Other systems

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

jobs:
  portable:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2025]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a26af69be951a213d495a4c3e4e4022e16d87065 # v5.6.0
        with:
          python-version: ${{ matrix.python }}
      - name: Install the runner
        run: python -m pip install ".[console,mcp]" pytest pytest-timeout
      - name: Run jobs, the tools and the console on the portable backend
        run: python -m pytest --confcutdir tests/portable tests/portable
