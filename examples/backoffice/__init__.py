"""An agent on a slow ERP: a refund with approval, ordered changes, and a job that ends by webhook."""
