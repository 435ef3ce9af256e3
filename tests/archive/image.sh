# shellcheck shell=bash
# The image for rented cards, made of the cuda archive. Its size limit covers that archive too.
# A CUDA kernel is compiled in it, but none is launched.

# Some markets for rented cards refuse a larger image.
most_image_mb=600

image_tool() {
  BUILDAH_ISOLATION=chroot buildah --storage-driver vfs --root "${scratch:?}/images" --runroot "$scratch/run" "$@"
}

megabytes_in() { du --summarize --block-size MB "$1" | grep -o '^[0-9]*'; }

# Stands in for debian:bookworm-slim, so that no image registry is needed.
make_slim_base() {
  local container root
  container=$(image_tool from scratch)
  root=$(image_tool mount "$container")
  run_debootstrap bookworm "$root"
  rm -rf "${root:?}"/usr/share/{doc,info,locale,man} "$root"/var/{cache/apt,lib/apt/lists}
  echo "The base takes $(megabytes_in "$root") MB."
  image_tool config --env PATH=/usr/sbin:/usr/bin "$container"
  image_tool commit --quiet --rm "$container" localhost/slim
}

check_image() {
  local cuda_archive container size_mb
  cuda_archive=${HASHFLEET_CHECK_CUDA_ARCHIVE:-$(scripts/build-archive cuda)}
  # The image's own user must be able to reach its root.
  chmod 755 "$scratch"
  make_slim_base
  mkdir "$scratch/context"
  cp "$cuda_archive" "$scratch/context/cuda.tar.gz"
  image_tool bud --quiet --build-arg BASE=localhost/slim --build-arg ARCHIVE=cuda.tar.gz \
    --file archive/Containerfile --tag localhost/rented "$scratch/context"
  container=$(image_tool from --pull-never localhost/rented)
  size_mb=$(megabytes_in "$(image_tool mount "$container")")
  expect "the image, at $size_mb MB, is under $most_image_mb MB" test "$size_mb" -lt $most_image_mb
  expect "CuPy and the archive's NVRTC compile a kernel" image_tool run "$container" -- /opt/hashfleet/python/python -c '
from cupy.cuda import nvrtc
program = nvrtc.createProgram("__global__ void mine(int *found) { *found = 1; }", "mine.cu", [], [])
nvrtc.compileProgram(program, ["-arch=sm_86"])
assert nvrtc.getCUBIN(program)'
  expect "its user can run a kernel on the CPU" \
    image_tool run "$container" -- hashfleet doctor --devices cpu --algorithm decred
}
