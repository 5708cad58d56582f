"""The project's C++ rules: Bazel's own, with our warnings, and made quick to compile."""

load(":units.bzl", "units_of")

_PRECOMPILED = "//tools/bazel:precompiled"

_OPTIONS = [
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wthread-safety",
    "-Wno-missing-field-initializers",
    "-Wno-missing-designated-field-initializers",
    # It holds only the environment's headers, so a target's own macros and -O level do not matter.
    "-Xclang",
    "-fno-validate-pch",
    "-include-pch",
    "$(execpath %s)" % _PRECOMPILED,
]

def shuffled_library(name, srcs = [], copts = [], in_units = True, **kwargs):
    """A library. Its sources are compiled in units, so their private names must differ.

    Args:
      name: the target's name.
      srcs: its sources and private headers.
      copts: further options for the compiler.
      in_units: false for sources that cannot be compiled together.
      **kwargs: more for `cc_library`.
    """
    joined = [src for src in srcs if in_units and not src.endswith(".h")]
    native.cc_library(
        name = name,
        srcs = units_of(name, joined, kwargs.get("testonly")) + [src for src in srcs if src not in joined],
        additional_compiler_inputs = [_PRECOMPILED],
        textual_hdrs = joined if len(joined) > 1 else [],
        copts = _OPTIONS + copts,
        linkstatic = True,
        **kwargs
    )

def shuffled_binary(name, srcs, deps = [], copts = [], testonly = False, tags = [], **kwargs):
    shuffled_library(name + "_code", srcs, copts, deps = deps, testonly = testonly, tags = tags, alwayslink = True)
    native.cc_binary(name = name, deps = [name + "_code"], testonly = testonly, tags = tags, **kwargs)

def shuffled_test(name, srcs, deps, size = "medium", **kwargs):
    # Test code is not what is measured, and compiles three times faster unoptimised.
    shuffled_library(name + "_cases", srcs, ["-O0"], deps = deps + ["@env//:catch2_main"], testonly = True, alwayslink = True)
    native.cc_test(name = name, deps = [name + "_cases"], size = size, **kwargs)
