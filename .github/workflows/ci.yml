name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # Debian, because Ubuntu's chromium is a snap. The Makefile gets Python 3.14 through uv.
    container: python:3.15-trixie
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7 # To run Azurite.
        with:
          node-version: 26
      - uses: actions/setup-go@v7 # To build actionlint.
        with:
          go-version: stable
          cache: false
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
