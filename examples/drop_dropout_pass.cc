// The guard of a Paddle pass that removes dropout at inference. It has two faults:
//   opdef validate --guards examples/drop_dropout_pass.cc
DropDropoutPass::DropDropoutPass() {
  AddOpCompat(OpCompat("dropout"))
      .AddInput("X").IsTensor().End()
      .AddOutput("Out").IsTensor().End()
      .AddAttr("dropout_implementation").IsStringEQ("upscale_in_train").End();
}

REGISTER_PASS(drop_dropout_pass, DropDropoutPass);
