name: Colab versions

on:
  push:
    branches: [main]
  schedule:
    - cron: "47 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  notebooks:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # pip clones this checkout
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: make colab-versions
