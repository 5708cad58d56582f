"""The project's C++ rules: Bazel's own, with our warnings."""

_WARNINGS = [
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wno-missing-field-initializers",
    # GCC misjudges Asio's allocator for coroutine frames.
    "-Wno-mismatched-new-delete",
]

def shuffled_library(name, **kwargs):
    native.cc_library(name = name, copts = _WARNINGS, linkstatic = True, **kwargs)

def shuffled_binary(name, **kwargs):
    native.cc_binary(name = name, copts = _WARNINGS, **kwargs)

def shuffled_test(name, deps, size = "medium", **kwargs):
    """A Catch2 test.

    Args:
      name: the target's name.
      deps: what it needs besides Catch2.
      size: Bazel's test size.
      **kwargs: more for `cc_test`.
    """

    # Test code is not what is measured, and compiles three times faster unoptimised.
    native.cc_library(
        name = name + "_cases",
        testonly = True,
        srcs = kwargs.pop("srcs"),
        copts = _WARNINGS + ["-O0"],
        linkstatic = True,
        deps = deps + ["@env//:catch2_main"],
        alwayslink = True,
    )
    native.cc_test(name = name, deps = [name + "_cases"], size = size, **kwargs)
