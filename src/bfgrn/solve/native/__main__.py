"""Write the solver's object code to the file that is named."""

import sys
from pathlib import Path

import llvmlite.binding as llvm

from bfgrn.solve.machine import ENTRY, host
from bfgrn.solve.native.course import proceed

((signature, result),) = proceed.overloads.items()
module, target = llvm.parse_assembly(proceed.inspect_llvm(signature)), host()[0]
for function in module.functions:
    if function.name == result.fndesc.mangled_name:
        function.name, function.linkage = ENTRY, "external"
    elif not function.is_declaration:
        function.linkage = "internal"
# Unrolled and vectorised, loops as short as these only get slower.
if hasattr(llvm, "create_pass_builder"):
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)
else:  # before numba 0.61
    builder, passes = llvm.create_pass_manager_builder(), llvm.create_module_pass_manager()
    builder.opt_level, builder.inlining_threshold, builder.disable_unroll_loops = 2, 225, True
    target.add_analysis_passes(passes)
    builder.populate(passes)
    passes.run(module)
Path(sys.argv[1]).write_bytes(target.emit_object(module))
