(function_item name: (_) @name) @definition.function
(function_signature_item name: (_) @name) @definition.function
(struct_item name: (_) @name) @definition.class
(trait_item name: (_) @name) @definition.class
(enum_item name: (_) @name) @definition.enum
(impl_item type: (_) @name) @definition.container
(mod_item name: (_) @name body: (_)) @definition.container
(enum_variant name: (_) @name) @definition.variable
(field_declaration name: (_) @name) @definition.variable
(const_item name: (_) @name value: (_) @value) @definition.variable
[(closure_expression) (function_type)] @scope

(parameters (parameter pattern: (_) @parameter))
(trait_item bounds: (trait_bounds [(type_identifier) (scoped_type_identifier) (generic_type)] @base))
(call_expression function: (_) @call)
(let_declaration pattern: (_) @binding)
