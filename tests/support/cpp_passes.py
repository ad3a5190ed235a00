"""Small C++ passes in the style of Paddle's, for the gate's tests."""

RELU = '.AddInput("X").IsTensor().End().AddOutput("Out").IsTensor().End()'
CONV_ATTRIBUTES = ("strides", "paddings", "padding_algorithm", "dilations", "groups", "data_format")


def chain(inputs=(), outputs=(), attrs=()):
    calls = [f'.AddInput("{name}").IsTensor().End()' for name in inputs]
    calls += [f'.AddOutput("{name}").IsTensor().End()' for name in outputs]
    return "".join(f"\n      {call}" for call in (*calls, *(f'.AddAttr("{name}").End()' for name in attrs)))


def legacy_pass(op, calls, name="my_pass"):
    """The guard starts on line 2."""
    guard = f'AddOpCompat(OpCompat("{op}")){calls};'
    return f"MyPass::MyPass() {{\n  {guard}\n}}\nREGISTER_PASS({name}, ir::MyPass);\n"


def conv_pass(name, *more):
    return legacy_pass("conv2d", chain(["Input", "Filter"], ["Output"], (*CONV_ATTRIBUTES, *more)), name)


def drr_pass(source, result="", members="", created="ps.Add(drr::Create<Rule>(context));"):
    """The source pattern starts on line 5."""
    return f"""class Rule : public paddle::drr::DrrPatternBase {{
 public: {members}
  void operator()(paddle::drr::DrrPatternContext *ctx) const override {{
    paddle::drr::SourcePattern pat = ctx->SourcePattern();
    {source}
    paddle::drr::ResultPattern res = pat.ResultPattern();
    {result}
  }}
}};
class MyPass : public pir::PatternRewritePass {{
  pir::RewritePatternSet InitializePatterns(pir::IrContext *context) override {{ {created} }}
}};
REGISTER_IR_PASS(my_pir_pass, MyPass);
"""
