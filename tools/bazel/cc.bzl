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
    # Test code is not what is measured, and compiles three times faster unoptimised.
    native.cc_test(
        name = name,
        copts = _WARNINGS + ["-O0"],
        deps = deps + ["@env//:catch2_main"],
        size = size,
        **kwargs
    )
