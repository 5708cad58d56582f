"""Parses the environment's most used headers once, with the flags that sources are compiled with."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

def _precompiled_headers_impl(ctx):
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    action = {"feature_configuration": features, "action_name": "c++-compile"}
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        use_pic = True,
        user_compile_flags = ctx.fragments.cpp.copts,
    )
    output = ctx.actions.declare_file(ctx.label.name + ".pch")

    # Through standard input, since the result would otherwise name a path in this action's sandbox.
    ctx.actions.run_shell(
        command = '"$@" <' + ctx.file.src.path,
        arguments = [cc_common.get_tool_for_action(**action)] +
                    cc_common.get_memory_inefficient_command_line(variables = variables, **action) +
                    ["-fpch-instantiate-templates", "-x", "c++-header", "-", "-o", output.path],
        inputs = [ctx.file.src],
        outputs = [output],
        mnemonic = "CppPrecompile",
    )
    return DefaultInfo(files = depset([output]))

precompiled_headers = rule(
    implementation = _precompiled_headers_impl,
    attrs = {"src": attr.label(allow_single_file = True)},
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
