# shellcheck shell=bash
# Installs the pinned toolchain into the user's cache and links it as .env. Sourced by ./dev.

MICROMAMBA_VERSION=2.9.0-0
MICROMAMBA_RELEASES=${SHUFFLED_MICROMAMBA_RELEASES:-https://github.com/mamba-org/micromamba-releases/releases/download}
CACHE=${SHUFFLED_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/shuffled}

say() { printf 'dev: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}

digest() { sha256sum <"$1" | cut -d' ' -f1; }

download() {
  command -v curl >/dev/null || die "install curl, or one of micromamba, mamba and conda"
  curl --fail --silent --show-error --location --retry 2 --output "$2" "$1" ||
    die "cannot download $1; install micromamba, mamba or conda instead"
}

download_micromamba() {
  local target=$1 url=$MICROMAMBA_RELEASES/$MICROMAMBA_VERSION/micromamba-linux-64 published
  say "downloading micromamba $MICROMAMBA_VERSION"
  mkdir -p "$(dirname "$target")"
  download "$url.sha256" "$target.sha256"
  download "$url" "$target.part"
  published=$(awk '{print $1; exit}' "$target.sha256")
  if [[ $(digest "$target.part") != "$published" ]]; then
    rm -f "$target.part"
    die "$url does not match its published checksum"
  fi
  chmod +x "$target.part"
  mv "$target.part" "$target"
}

# Prints the path of a conda package manager.
find_installer() {
  local name downloaded=$CACHE/micromamba-$MICROMAMBA_VERSION/micromamba
  for name in micromamba mamba conda; do
    if type -P "$name"; then return; fi
  done
  [[ -x $downloaded ]] || download_micromamba "$downloaded"
  printf '%s\n' "$downloaded"
}

# create_environment PREFIX SPECIFICATION
create_environment() {
  local installer packages variables=()
  # Named one by one, since the three installers do not read a file's channel list alike.
  mapfile -t packages < <(sed -n '/^dependencies:/,$s/^  - //p' "$2")
  installer=$(find_installer) || exit 1
  # The installers register every environment under HOME, so they get a HOME inside the cache.
  # The user's mirrors and credentials still apply.
  [[ -n ${CONDARC:-} || ! -f $HOME/.condarc ]] || variables+=("CONDARC=$HOME/.condarc")
  [[ -n ${MAMBARC:-} || ! -f $HOME/.mambarc ]] || variables+=("MAMBARC=$HOME/.mambarc")
  [[ -n ${NETRC:-} || ! -f $HOME/.netrc ]] || variables+=("NETRC=$HOME/.netrc")
  mkdir -p "$CACHE/home"
  rm -rf "$1"
  env "${variables[@]}" HOME="$CACHE/home" MAMBA_ROOT_PREFIX="$CACHE/mamba" \
    CONDA_PKGS_DIRS="$CACHE/mamba/pkgs" \
    "$installer" create --yes --prefix "$1" --override-channels --channel conda-forge \
    "${packages[@]}" >"$CACHE/install.log" 2>&1 </dev/null ||
    die "$installer could not create the environment from $2:"$'\n'"$(tail -n 20 "$CACHE/install.log")"
}

# Runs a step once per stamp file, and one at a time across checkouts that share the cache.
# The subshell keeps the lock from Bazel's server, which would hold it for as long as it lives.
once() {
  local stamp=$1
  shift
  [[ ! -e $stamp ]] || return 0
  (
    flock 9
    [[ -e $stamp ]] || { "$@" && touch "$stamp"; }
  ) 9>"$CACHE/lock"
}

install_toolchain() {
  say "installing the pinned toolchain into $1 (3 GB, once)"
  create_environment "$1" environment.lock.yml
  printf 'build --disk_cache=%s\nbuild --experimental_disk_cache_gc_max_size=8G\n' \
    "$CACHE/bazel" >"$1/bazelrc"
}

# The environment's path depends on the pins alone, so all checkouts share it and its build cache.
use_environment() {
  [[ $(uname -sm) == "Linux x86_64" ]] || die "shuffled builds on x86-64 Linux only"
  [[ $CACHE == /* && $CACHE != *[[:space:]]* ]] ||
    die "the cache path '$CACHE' must be absolute and free of spaces; set SHUFFLED_CACHE"
  mkdir -p "$CACHE" || die "cannot create $CACHE; set SHUFFLED_CACHE to a writable directory"
  PREFIX=$CACHE/env-$(digest environment.lock.yml | cut -c1-12)
  once "$PREFIX/.complete" install_toolchain "$PREFIX"
  [[ $(readlink .env) == "$PREFIX" ]] || ln -sfn "$PREFIX" .env
  export PATH=$PREFIX/bin:$PATH SHUFFLED_CACHE=$CACHE PYTHONNOUSERSITE=1
}

use_python_packages() {
  local list=${1:-tools/requirements.txt}
  once "$PREFIX/.python-$(digest "$list")" \
    pip install --quiet --no-cache-dir --root-user-action=ignore -r "$list" >&2
}

write_lock() {
  local scratch=$CACHE/env-solving
  mkdir -p "$CACHE"
  create_environment "$scratch" environment.yml
  {
    printf "# Written by \`./dev lock\` from environment.yml.\n"
    printf 'name: shuffled\nchannels:\n  - conda-forge\n  - nodefaults\ndependencies:\n'
    # The records are named name-version-build.json, and hold no download address in their names.
    find "$scratch/conda-meta" -name '*.json' -printf '%f\n' |
      sed -E 's/^(.*)-([^-]*)-([^-]*)\.json$/  - \1=\2=\3/' | LC_ALL=C sort -t= -k1,1
  } >environment.lock.yml
  rm -rf "$scratch"
}
