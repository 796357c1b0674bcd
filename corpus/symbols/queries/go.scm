(function_declaration name: (_) @name) @definition.function
(method_declaration
  receiver: (parameter_list (parameter_declaration type: (_) @owner)) name: (_) @name) @definition.function
(method_elem name: (_) @name) @definition.function
(type_spec name: (_) @name) @definition.class
(field_declaration name: (_) @name @definition.variable)
(source_file (const_declaration
  (const_spec . name: (_) @name value: (expression_list . (_) @value .)) @definition.variable))
[(func_literal) (function_type)] @scope
(field_declaration type: (struct_type) @scope)

(_ parameters: (parameter_list (_ name: (identifier) @parameter)))
(call_expression function: (_) @call)
(short_var_declaration left: (_) @binding)
(var_spec name: (_) @binding)

; An embedded field is named by its type.
(field_declaration !name) @unlisted.variable
