# shellcheck shell=bash disable=SC2034 # Termux's build system reads the variables
# The recipe for packages/hexloom/build.sh in termux-packages. scripts/package-termux fills it in.
TERMUX_PKG_HOMEPAGE="@ADDRESS@"
TERMUX_PKG_DESCRIPTION="A ggml backend for Hexagon NPUs and Arm's vector units"
TERMUX_PKG_LICENSE="MIT"
TERMUX_PKG_VERSION="@VERSION@"
TERMUX_PKG_SRCURL="@SOURCE@"
TERMUX_PKG_SHA256="@SHA256@"
TERMUX_PKG_DEPENDS="libc++, llama-cpp"
TERMUX_PKG_BUILD_DEPENDS="cli11, fmt, nlohmann-json, python-pip"
TERMUX_PKG_EXCLUDED_ARCHES="arm, i686, x86_64"
TERMUX_PKG_EXTRA_CONFIGURE_ARGS="-DHEXLOOM_HEXAGON=OFF -DHEXLOOM_UNITY=ON"

# `hexloom adapt` links libhexloom.a.
TERMUX_PKG_NO_STATICSPLIT=true

# The device libraries are for the NPU's loader, and must stay as they were built and tested.
TERMUX_PKG_NO_STRIP=true
TERMUX_PKG_NO_ELF_CLEANER=true
TERMUX_PKG_UNDEF_SYMBOLS_FILES="./lib/hexloom/libhexloom_*_skel.so"

termux_step_pre_configure() {
	# Termux puts flags into CMAKE_LINKER, which this build runs as a program.
	TERMUX_PKG_EXTRA_CONFIGURE_ARGS+=" -DCMAKE_LINKER=$(command -v "$LD")"
	TERMUX_PKG_EXTRA_CONFIGURE_ARGS+=" -DCMAKE_OBJCOPY=$(command -v "$OBJCOPY")"
	# The headers are Termux's, and not those of the machine that builds.
	TERMUX_PKG_EXTRA_CONFIGURE_ARGS+=" $(echo -DHEXLOOM_{CLI11,FMT,JSON}_INCLUDE_DIR="$TERMUX_PREFIX/include")"
	TERMUX_PKG_EXTRA_CONFIGURE_ARGS+=" -DHEXLOOM_DEVICE_DIR=$TERMUX_PKG_SRCDIR/npu"
}

termux_step_make_install() {
	cmake --install . --strip
}
