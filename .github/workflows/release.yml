# A tag such as v0.2.0 builds and tests every package, and attaches them to a draft of the release.
# Started by hand, it only builds and tests.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    container:
      image: buildpack-deps:bookworm # Debian 12, with git
      volumes: ["/usr/local/lib/android/sdk:/android:ro"] # for the runner's NDK
    env:
      ANDROID_HOME: /android
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: scripts/test-windows --long
      - run: scripts/package x86_64 aarch64 windows android termux
      - run: scripts/test-programs
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist
          if-no-files-found: error

  # No runner has Android on arm64. scripts/package has checked what those files need and export.
  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-22.04, package: wheel }
          - { runner: ubuntu-22.04, package: deb }
          - { runner: ubuntu-22.04-arm, package: wheel }
          - { runner: ubuntu-22.04-arm, package: deb }
          - { runner: ubuntu-24.04, package: tarball, container: "almalinux:8" } # glibc 2.28
          - { runner: ubuntu-24.04-arm, package: tarball, container: "almalinux:8" }
          - { runner: windows-2022, package: wheel }
          - { runner: windows-2022, package: zip }
          - { runner: windows-11-arm, package: wheel }
          - { runner: windows-11-arm, package: zip }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: dist
      - run: scripts/test-package ${{ matrix.package }}

  publish:
    needs: test
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: dist
      - run: scripts/release "$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
