"""Protobuf and gRPC C++ code generation with the environment's protoc."""

load(":cc.bzl", "shuffled_library")

def cc_proto(name, srcs, imports = [], grpc = False, deps = [], **kwargs):
    """Compiles .proto files whose import root is this package.

    Args:
      name: the resulting C++ library.
      srcs: the .proto files to compile.
      imports: the .proto files that they import.
      grpc: generate the service stubs instead of the messages.
      deps: the libraries of `imports`.
      **kwargs: passed to the library.
    """
    kind = ".grpc.pb" if grpc else ".pb"
    stems = [src.removesuffix(".proto") + kind for src in srcs]
    output = "--grpc_out" if grpc else "--cpp_out"
    native.genrule(
        name = name + "_gen",
        srcs = srcs + imports,
        outs = [stem + extension for stem in stems for extension in [".h", ".cc"]],
        cmd = " ".join([
            "$(execpath @env//:bin/protoc) -I" + native.package_name(),
            output + "=$(RULEDIR) --plugin=protoc-gen-grpc=$(execpath @env//:bin/grpc_cpp_plugin)",
        ] + ["$(execpath %s)" % src for src in srcs]),
        tools = ["@env//:bin/protoc", "@env//:bin/grpc_cpp_plugin"],
    )
    shuffled_library(
        name = name,
        srcs = [stem + ".cc" for stem in stems],
        hdrs = [stem + ".h" for stem in stems],
        # Every file of messages has the same private names.
        in_units = grpc,
        includes = ["."],
        deps = deps + ["@env//:grpc" if grpc else "@env//:protobuf"],
        **kwargs
    )
