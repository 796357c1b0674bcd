(method_declaration name: (_) @name) @definition.function
(class_declaration name: (_) @name) @definition.class
(interface_declaration name: (_) @name) @definition.class
(record_declaration name: (_) @name) @definition.class
(enum_declaration name: (_) @name) @definition.enum
(enum_constant name: (_) @name) @definition.variable
(field_declaration declarator: (variable_declarator name: (_) @name value: (_)? @value) @definition.variable)
(constant_declaration declarator: (variable_declarator name: (_) @name value: (_) @value) @definition.variable)
[(lambda_expression) (constructor_declaration)] @scope
(object_creation_expression (class_body) @scope)

(formal_parameter name: (_) @parameter)
(spread_parameter (variable_declarator name: (_) @parameter))
(superclass (_) @base)
(extends_interfaces (type_list (_) @base))
(_ (modifiers [(marker_annotation name: (_) @decorator) (annotation name: (_) @decorator)])) @decorated
(throw_statement) @raise
