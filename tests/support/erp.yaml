openapi: 3.0.3
info: {title: ERP, version: 1.0}
paths:
  /invoices:
    get:
      operationId: listInvoices
      summary: List invoices.
      tags: [invoices]
      parameters:
        - {name: paid, in: query, schema: {type: boolean}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100}}
        - name: country
          in: query
          explode: false
          schema:
            type: array
            items: {type: string, enum: [DK, NO, SE]}
      responses:
        200:
          description: The invoices.
          content:
            application/json:
              schema:
                type: array
                items: {$ref: "#/components/schemas/Invoice"}
  /invoices/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      operationId: getInvoice
      summary: Look up an invoice.
      tags: [invoices]
      responses:
        200:
          description: The invoice.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Invoice"}
              example: {id: INV-1, total: 12.5, due: 2024-02-01, postcode: 00123}
    delete:
      operationId: deleteInvoice
      responses:
        204: {description: Deleted.}
  /refunds:
    post:
      operationId: createRefund
      summary: Refund part or all of an invoice.
      tags: [refunds]
      parameters:
        - {name: Idempotency-Key, in: header, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Refund"}
      responses:
        201:
          description: The refund.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Refund"}
        422:
          description: Refused.
          content:
            application/json:
              example: {error: {code: too_large, message: The refund exceeds the invoice.}}
components:
  schemas:
    Invoice:
      type: object
      required: [id, total]
      properties:
        id: {type: string}
        total: {type: number}
        due: {type: string, format: date}
        postcode: {type: string}
    Refund:
      type: object
      required: [id, invoice, amount]
      properties:
        id: {type: string, readOnly: true}
        invoice: {type: string}
        amount: {type: number, minimum: 0, exclusiveMinimum: true}
        reason: {type: string, nullable: true}
