# A tag such as v0.1.0 drafts a release with wheels and archives, and pushes the image. Started by hand, it only builds.
name: release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.read.outputs.version }}
      image: ${{ steps.read.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - id: read
        run: |
          version=$(python3 -c 'import tomllib; print(tomllib.load(open("Cargo.toml", "rb"))["workspace"]["package"]["version"])')
          if [[ $GITHUB_EVENT_NAME == push && $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, and Cargo.toml has version $version"
            exit 1
          fi
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}:$version" >>"$GITHUB_OUTPUT"

  wheel:
    needs: version
    strategy:
      matrix: &machines
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      # In manylinux's container, so that the program runs with an older glibc than the runner's.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.arch }}
          manylinux: "2_28"
          container: quay.io/pypa/manylinux_2_28_${{ matrix.arch }}
          rust-toolchain: "1.95"
          maturin-version: v1.17.3
          before-script-linux: dnf install -y clang-devel libcurl-devel perl-core zlib-devel
          args: --release --auditwheel check --out wheels
      - run: scripts/wheel try wheels/dayroll-*.whl
      - name: Make an archive of the wheel's program
        env:
          NAME: dayroll-${{ needs.version.outputs.version }}-linux-${{ matrix.arch }}
        run: |
          mkdir dist "$NAME"
          cp wheels/dayroll-*.whl dist
          unzip -j wheels/dayroll-*.whl '*.data/scripts/dayroll' -d "$NAME"
          cp LICENSE README.md "$NAME"
          "$NAME/dayroll" --version
          tar -czf "dist/$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.arch }}
          path: dist
          if-no-files-found: error

  image:
    needs: version
    strategy:
      matrix: *machines
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: ${{ needs.version.outputs.image }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag "$IMAGE" .
      - run: docker run --rm "$IMAGE" demo
      - run: docker save --output image.tar "$IMAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.arch }}
          path: image.tar

  # Nothing is published unless everything was built.
  publish:
    if: github.event_name == 'push'
    needs: [version, wheel, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
      IMAGE: ${{ needs.version.outputs.image }}
    steps:
      - uses: actions/download-artifact@v4
      - name: Push the image
        run: |
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          images=()
          for folder in image-*; do
            images+=("$IMAGE-${folder#image-}")
            docker load --input "$folder/image.tar"
            docker push "${images[-1]}"
          done
          docker buildx imagetools create --tag "$IMAGE" "${images[@]}"
      - name: Draft the release
        run: |
          mkdir files
          mv dist-*/* files
          (cd files && sha256sum dayroll-* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes files/*
