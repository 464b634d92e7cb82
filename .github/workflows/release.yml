# Builds the wheels, the archives and the image for a tag such as v0.2.0, and publishes them.
# PyPI must list this workflow, and its environment `pypi`, as a trusted publisher.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the tools
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          pip install --constraint .ci/requirements.txt maturin ziglang
      - name: Build
        run: .ci/package ${{ matrix.target }} dist --release
      - name: Run what was built, and check that it has the tag's version
        run: |
          pip install dist/*.whl
          continuum demo
          test "$(continuum --version)" = "continuum ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      contents: write
      id-token: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for pair in x86_64:amd64 aarch64:arm64; do
            name="continuum-${pair%:*}-unknown-linux-gnu"
            tar -xf "dist/$name.tar.gz"
            docker build --platform "linux/${pair#*:}" --file config/containers/Dockerfile.binary \
              --tag "$image-${pair#*:}" "$name"
            docker push "$image-${pair#*:}"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
          mkdir wheels
          cp dist/*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels
