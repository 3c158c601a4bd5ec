openapi: 3.1.0
info: {title: ERP, version: "1"}
paths:
  /customers/{customer_id}/orders/{order_id}:
    get:
      operationId: getOrder
      summary: Look up one of the customer's orders.
      parameters:
        - {name: customer_id, in: path, required: true, schema: {type: string}}
        - {name: order_id, in: path, required: true, schema: {type: string}}
      responses:
        200:
          description: The order.
          content:
            application/json:
              example: {id: ORD-1042, total: 250, state: open}
  /orders/{order_id}/changes:
    post:
      operationId: changeOrder
      parameters:
        - {name: order_id, in: path, required: true, schema: {type: string}}
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                change: {type: string}
      responses:
        204: {description: Changed.}
  /refunds:
    post:
      operationId: createRefund
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                order_id: {type: string}
                amount: {type: string}
      responses:
        201:
          description: The refund.
          content:
            application/json:
              example: {id: REF-7}
  /statements:
    post:
      operationId: startStatement
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                callback: {type: string}
      responses:
        202: {description: The statement will be posted to the callback.}
