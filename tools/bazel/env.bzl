"""Exposes the pinned conda environment as a C++ toolchain and a set of libraries."""

def _conda_env_impl(ctx):
    prefix = ctx.workspace_root.get_child(".env")
    if not prefix.get_child("conda-meta").exists:
        fail("No environment at %s. Run ./dev build, which creates it." % prefix)
    prefix = prefix.realpath

    # Headers and libraries are system files to Bazel, so it does not track them.
    # The pins' hash goes on every compile line: changed pins rebuild everything.
    pins_hash = hash(ctx.read(ctx.attr.pins))
    for tool in ["protoc", "grpc_cpp_plugin"]:
        ctx.symlink(prefix.get_child("bin", tool), "bin/" + tool)
    ctx.symlink(prefix.get_child("targets", "x86_64-linux", "include", "nvml.h"), "nvml/nvml.h")

    # Abseil is about 90 small libraries; --as-needed keeps the ones in use.
    names = sorted([f.basename for f in prefix.get_child("lib").readdir()])
    absl = [n[3:-3] for n in names if n.startswith("libabsl_") and n.endswith(".so")]
    ctx.template("BUILD.bazel", ctx.attr.build_template, {
        "%{absl}": ", ".join(['"-l%s"' % n for n in absl]),
        "%{pins_hash}": str(pins_hash),
        "%{prefix}": str(prefix),
    })

conda_env = repository_rule(
    implementation = _conda_env_impl,
    attrs = {
        "build_template": attr.label(default = "//tools/bazel:env.BUILD.tpl"),
        "pins": attr.label(default = "//:environment.lock.yml"),
    },
    local = True,
)
