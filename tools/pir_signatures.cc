// Prints what the installed Paddle knows of each PIR op, which its Python API shows only for built ops.
// pir_signatures.py compiles and loads this. The output is one record a line, with tabs between fields.
#include <fstream>
#include <optional>

#include "paddle/fluid/ir_adaptor/translator/op_compat_info.h"
#include "paddle/fluid/pir/dialect/operator/interface/op_yaml_info.h"

extern "C" void describe_ops(const char* path) {
  std::ofstream out(path);
  for (const auto& [name, info] : pir::IrContext::Instance()->registered_op_info_map()) {
    auto* yaml = info.GetInterfaceImpl<paddle::dialect::OpYamlInfoInterface>();
    if (!yaml || name.rfind("pd_op.", 0) != 0) continue;
    auto [inputs, attrs, outputs, runtime, base] = yaml->get_op_info_(name);
    const std::string op = name.substr(6) + '\t';
    for (const auto& x : inputs)
      out << "input\t" << op << x.name << '\t' << x.type_name << '\t' << x.optional << '\t'
          << x.is_mutable_attribute << '\n';
    for (const auto& x : attrs) out << "attr\t" << op << x.name << '\t' << x.type_name << '\n';
    for (const auto& x : outputs)
      out << "output\t" << op << x.name << '\t' << x.type_name << '\t' << x.optional << '\n';
    for (const auto& [result, operand] : runtime.inplace) out << "inplace\t" << op << result << '\t' << operand << '\n';
    for (const auto& [result, operand] : runtime.view) out << "view\t" << op << result << '\t' << operand << '\n';
  }
  const auto& names = paddle::translator::OpNameNormalizer::instance();
  for (const auto& [legacy, name] : names.GetOpNameMappings()) out << "op\t" << legacy << '\t' << name << '\n';
  for (const auto& [legacy, items] : names.GetOpArgNameMappings())
    for (const auto& [name, old] : items) out << "name\t" << legacy << '\t' << name << '\t' << old << '\n';
  for (const auto& [legacy, items] : names.GetOpMutableAttributeInfos())
    for (const auto& [name, slots] : items)
      for (const auto& slot : slots) out << "tensor\t" << legacy << '\t' << name << '\t' << slot << '\n';
}
