"""Compiles a few sources as one, so that they share the parsing and the templates of their headers."""

# More would save a clean build little, and make an edit wait longer.
_MOST_SOURCES = 6

def _unit_impl(ctx):
    lines = ['#include "%s"\n' % source.short_path for source in ctx.files.srcs]
    ctx.actions.write(ctx.outputs.out, "".join(lines))

_unit = rule(
    implementation = _unit_impl,
    attrs = {"srcs": attr.label_list(allow_files = True), "out": attr.output()},
)

def units_of(name, sources, testonly):
    """Returns the files to compile in place of `sources`.

    Args:
      name: the library's name.
      sources: its sources.
      testonly: whether it is for tests alone.

    Returns:
      A list of labels.
    """
    if len(sources) < 2:
        return sources
    count = (len(sources) + _MOST_SOURCES - 1) // _MOST_SOURCES
    units = ["%s_unit%d" % (name, index) for index in range(count)]
    for index, unit in enumerate(units):
        share = sources[index * len(sources) // count:(index + 1) * len(sources) // count]
        _unit(name = unit, srcs = share, out = unit + ".cc", testonly = testonly)
    return [unit + ".cc" for unit in units]
